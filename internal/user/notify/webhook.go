package notify

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"syscall"
	"time"
)

const (
	mostTries  = 3
	usualPause = time.Second
)

func (n Notice) post(ctx context.Context, webhook string) error {
	address, format, err := parseWebhook(webhook)
	if err != nil {
		return err
	}
	body, header := format.render(n)
	for try := 1; ; try++ {
		pause, err := postOnce(ctx, address.String(), header, body)
		if err == nil {
			return nil
		}
		if pause == 0 || try == mostTries || !sleep(ctx, pause) {
			return fmt.Errorf("the webhook %w; check webhook under [notify] in your settings", err)
		}
	}
}

// postOnce gives, with a failure that may pass, the pause before another try.
func postOnce(ctx context.Context, address string, header http.Header, body []byte) (time.Duration, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return 0, errors.New("is not a valid URL")
	}
	request.Header, request.Close = header, true
	// A redirect would turn the POST into a GET, and drop the notice in silence.
	client := http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	response, err := client.Do(request)
	if err != nil {
		return 0, withoutURL(err)
	}
	defer response.Body.Close()
	code := response.StatusCode
	refusal := fmt.Errorf("answered %d %s", code, http.StatusText(code))
	switch {
	case code/100 == 2:
		return 0, nil
	case code == http.StatusTooManyRequests || code/100 == 5:
		return retryAfter(response), refusal
	}
	return 0, refusal
}

func retryAfter(response *http.Response) time.Duration {
	var reply struct {
		Seconds float64 `json:"retry_after"` // Discord's, and finer than the header
	}
	_ = json.NewDecoder(io.LimitReader(response.Body, 4096)).Decode(&reply)
	header, _ := strconv.ParseFloat(response.Header.Get("Retry-After"), 64)
	if seconds := cmp.Or(reply.Seconds, header); seconds > 0 {
		return time.Duration(min(seconds, 3600)*float64(time.Second)) + time.Millisecond
	}
	return usualPause
}

// sleep gives up at once on a pause that would outlast the context.
func sleep(ctx context.Context, pause time.Duration) bool {
	if deadline, bounded := ctx.Deadline(); bounded && time.Until(deadline) < pause {
		return false
	}
	select {
	case <-ctx.Done():
		return false
	case <-time.After(pause):
		return true
	}
}

// withoutURL says what went wrong in words of our own, since the library's quote the URL.
func withoutURL(err error) error {
	var errno syscall.Errno
	switch {
	case errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled):
		return errors.New("did not answer in time")
	case errors.As(err, new(*net.DNSError)):
		return errors.New("names a host that cannot be found")
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return errors.New("has a certificate that this machine does not trust")
	case errors.As(err, &errno):
		return fmt.Errorf("cannot be reached (%w)", errno)
	}
	return errors.New("gave no valid answer")
}
