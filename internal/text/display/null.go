package display

import "cmp"

// NullIfZero is for a field of a report that may have no value.
func NullIfZero[T comparable](value T) *T {
	var zero T
	if value == zero {
		return nil
	}
	return &value
}

// OrZero undoes NullIfZero.
func OrZero[T any](value *T) T { return *cmp.Or(value, new(T)) }
