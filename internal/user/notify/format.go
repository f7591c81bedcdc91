package notify

import (
	"errors"
	"mime"
	"net/http"
	"net/url"
	"strings"

	"gpurun/internal/data/history"
)

// A format is the shape that one kind of service wants.
type format string

const (
	slack     format = "slack"
	discord   format = "discord"
	ntfy      format = "ntfy"
	plainJSON format = "json"
)

// Format names the service that a webhook is taken for.
func Format(webhook string) (string, error) {
	_, f, err := parseWebhook(webhook)
	return string(f), err
}

// parseWebhook lets the fragment, which no server ever sees, name the format.
func parseWebhook(webhook string) (*url.URL, format, error) {
	address, err := url.Parse(webhook)
	if err != nil || address.Hostname() == "" {
		return nil, "", errors.New("the webhook is not a valid URL; copy it again into webhook under [notify] in your settings")
	}
	switch f := format(strings.ToLower(address.Fragment)); f {
	case slack, discord, ntfy, plainJSON:
		return address, f, nil
	case "":
		return address, guessFormat(strings.ToLower(address.Hostname()), address.Path), nil
	}
	return nil, "", errors.New("the webhook ends in an unknown format; after its # write slack, discord, ntfy or json")
}

func guessFormat(host, path string) format {
	isDiscord := strings.HasPrefix(path, "/api/") && strings.Contains(path, "/webhooks/") &&
		(strings.Contains(host, "discord") || strings.Count(path, "/") > 3)
	switch {
	case strings.HasPrefix(host, "hooks.slack"), strings.HasPrefix(path, "/services/T"), isDiscord &&
		strings.HasSuffix(path, "/slack"):
		return slack
	case isDiscord:
		return discord
	case strings.HasPrefix(host, "ntfy."):
		return ntfy
	}
	return plainJSON
}

func (f format) render(n Notice) (body []byte, header http.Header) {
	header = http.Header{"User-Agent": {"gpurun"}, "Content-Type": {"application/json"}}
	switch f {
	case slack:
		return encode(map[string]any{"text": escapeMarkup(n.message()), "mrkdwn": false}), header
	case discord:
		return encode(map[string]any{"content": escapeMarkdown(n.message()),
			"allowed_mentions": map[string][]string{"parse": {}}}), header
	case ntfy:
		header.Set("Content-Type", "text/plain; charset=utf-8")
		header.Set("Title", mime.BEncoding.Encode("utf-8", title()))
		if n.failed() {
			header.Set("Tags", "warning")
			header.Set("Priority", "4")
		}
		return []byte(n.body()), header
	}
	return encode(map[string]any{"version": 1, "event": n.event(), "text": n.message(), "job": history.JSON(n.Job)}), header
}

func escapeMarkdown(text string) string {
	var escaped strings.Builder
	for _, r := range text {
		if strings.ContainsRune("\\*_~`|>#[]<", r) {
			escaped.WriteByte('\\')
		}
		escaped.WriteRune(r)
	}
	return escaped.String()
}
