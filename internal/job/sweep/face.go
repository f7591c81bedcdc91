package sweep

import (
	"slices"
	"strconv"
	"strings"

	"gpurun/internal/text/display"
)

// Face is a run as other users may see it.
type Face struct {
	Name     string   // the sweep's name with the run's values in it, or else those values
	Params   []string // each NAME=VALUE, and cut if it is long
	Template []string // for Args, with *** in place of each secret {NAME}
	Secrets  display.Secrets
}

// Face masks a value everywhere if it is masked anywhere: by its place in the command,
// by its axis's name or by its shape. One of several is shown as ***#2 and so on, which
// tells the runs apart. known has the secrets that the caller has found elsewhere.
func (p *Plan) Face(run int, template []string, name string, known display.Secrets) Face {
	if len(p.Axes) == 0 {
		secrets := known.With(display.SecretsIn(p.Args(run, nil, false)...)...)
		return Face{Name: secrets.MaskText(name), Secrets: secrets}
	}
	shown := p.values(run)
	pairs := p.pairs(shown)
	face := Face{Template: template, Secrets: known.With(slices.Concat(
		display.SecretsIn(p.Args(run, template, false)...), display.SecretsInText(p.fill(name, shown)),
		display.SecretsIn(pairs...))...)}
	if len(face.Secrets) > 0 {
		shown = p.maskValues(&face, run, name)
		pairs = p.pairs(shown)
	}
	for i, axis := range p.Axes {
		face.Params = append(face.Params, display.Cut(pairs[i], len(axis.Name)+200))
	}
	face.Name = face.Secrets.MaskText(p.fill(name, shown))
	if name == "" {
		face.Name = strings.Join(strings.Fields(display.Text(strings.Join(pairs, " "))), " ")
	}
	return face
}

// maskValues gives a run's values as they are shown. It adds those that are secret
// as a whole to the face's secrets, and takes them out of its template.
func (p *Plan) maskValues(face *Face, run int, name string) (shown []string) {
	values, hidden := p.values(run), p.secretAxes(face.Template, name)
	for i, axis := range p.Axes {
		found := axis.secretsOf(values[i], hidden[i])
		hidden[i] = slices.Contains(found, values[i]) || face.Secrets.Contains(values[i])
		if hidden[i] {
			face.Secrets = face.Secrets.With(values[i])
		}
	}
	for i, index := range p.indices(run) {
		shown = append(shown, face.Secrets.MaskText(values[i]))
		if hidden[i] || shown[i] == display.Masked {
			shown[i] = p.Axes[i].standIn(index)
		}
	}
	face.Template = slices.Clone(face.Template)
	for i, arg := range face.Template {
		secret := slices.DeleteFunc(p.slots(arg), func(s slot) bool { return !hidden[s.axis] })
		face.Template[i] = replace(arg, secret, func(slot) string { return display.Masked })
	}
	return shown
}

// Secrets has those of the sweep's values and lines, which its name, its directory or
// another of its runs may repeat. Every run carries them, so it takes only the first.
func (p *Plan) Secrets(template []string) (secrets display.Secrets) {
	const mostSecrets, mostLines = 100, 1000
	add := func(found display.Secrets) {
		if len(secrets) < mostSecrets {
			secrets = secrets.With(found...)
		}
	}
	for i, hidden := range p.secretAxes(template, "") {
		for _, item := range p.Axes[i].Items {
			add(p.Axes[i].secretsOf(item.Text, hidden))
		}
	}
	for _, line := range p.Lines[:min(len(p.Lines), mostLines)] {
		add(display.SecretsInText(line))
	}
	return secrets
}

// secretAxes marks each axis whose {NAME} stands in a secret's place, as in --api-key {k}.
func (p *Plan) secretAxes(template []string, name string) []bool {
	hidden := make([]bool, len(p.Axes))
	for _, place := range display.SecretsIn(template...).With(display.SecretsInText(name)...) {
		for _, s := range p.slots(place) {
			hidden[s.axis] = true
		}
	}
	return hidden
}

func (a Axis) secretsOf(value string, hidden bool) display.Secrets {
	if hidden {
		return display.Secrets{value}
	}
	return display.SecretsIn(a.Name + "=" + value)
}

func (a Axis) standIn(index int) string {
	if a.len() == 1 {
		return display.Masked
	}
	return display.Masked + "#" + strconv.Itoa(index+1)
}
