package display

import (
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestMaskHidesSecrets(t *testing.T) {
	long := strings.Repeat("a1", 20)
	// Arguments are separated by |.
	for command, want := range map[string]string{
		"x|--token|s3|--lr|3":                                      "x|--token|***|--lr|3",
		"x|--api-keys|s3|s4|--lr|3|y":                              "x|--api-keys|***|***|--lr|3|y",
		"sh|-c|x --api-keys s3 s4 --lr 3; y":                       "sh|-c|x --api-keys *** --lr 3; y",
		`x|{"api_keys": ["s3", "s4"], "n": 1}`:                     `x|{"api_keys": ***, "n": 1}`,
		"x|--hf-token-write|s3cr|--token-read=s3cr2":               "x|--hf-token-write|***|--token-read=***",
		"env|OPENAI_API_KEY_2=s3cr|HF_TOKEN2=s4cr":                 "env|OPENAI_API_KEY_2=***|HF_TOKEN2=***",
		"x|a/s3cr.log|s3crs|--token|s3cr":                          "x|a/***.log|s3crs|--token|***",
		"x|as3cret123b|-H|Authorization: Basic s3cret123":          "x|a***b|-H|Authorization: ***",
		"x|--api-key|1|--seed|1|--use-auth-token|True|--fp16|True": "x|--api-key|***|--seed|1|--use-auth-token|***|--fp16|True",
		"x|--api-key=s3 s3":                                        "x|--api-key=***",
		"env|HF_TOKEN=s3|PGPASSWORD=s3|COMET_KEY=s3":               "env|HF_TOKEN=***|PGPASSWORD=***|COMET_KEY=***",
		"x|+wandb.apiKey=s3":                                       "x|+wandb.apiKey=***",
		"x|postgres://me:s3@s3@db/x":                               "x|postgres://me:***@db/x",
		"git|https://" + long + "@host/x":                          "git|https://***@host/x",
		"curl|-H|Authorization: Basic s3|-u|me:s3":                 "curl|-H|Authorization: ***|-u|***",
		"x|hf_" + long + "|--key|" + long:                          "x|***|--key|***",
		"wandb|login|" + long:                                      "wandb|login|***",
		`x|{"api_key": "s3 s3", "n": 1}`:                           `x|{"api_key": ***, "n": 1}`,
		"x|https://hooks.slack.com/services/s3":                    "x|https://hooks.slack.com/***",
		"sh|-c|HF_TOKEN=s3 python x --password 'a b'":              "sh|-c|HF_TOKEN=*** python x --password ***",
		`bash|-lc|export A_SECRET="a \" b"; x`:                     "bash|-lc|export A_SECRET=***; x",
		`sh|-c|curl -H "Authorization: Bearer s3" url`:             `sh|-c|curl -H "Authorization: ***" url`,
		`sh|-c|x -H 'X-Who: Bearer s3' url`:                        `sh|-c|x -H 'X-Who: Bearer ***' url`,
		`sh|-c|env 'DB_PASS=a b' x --token \` + "\n s3":            `sh|-c|env 'DB_PASS=***' x --token \` + "\n ***",
	} {
		if got := strings.Join(Mask(strings.Split(command, "|")), "|"); got != want {
			t.Errorf("%s\n got %s\nwant %s", command, got, want)
		}
	}
}

func TestMaskKeepsOrdinaryArguments(t *testing.T) {
	line := "python -u train.py --max-tokens 5 --tokenizer gpt2 --key-dim 64 --key loss --pad-token x " +
		"--use-auth-token --fp16 " +
		"--max-new-tokens 512 --special-tokens a b --sort-keys loss --api-key-file k.txt --api-key-retries 3 " +
		"--token-dropout 0.15 " +
		"--secret-size 100 --key-padding-mask left --eos-token-id 50256 --hub-token-path /a/b --tokenizer2 gpt2 " +
		"--pad-token-value zero " +
		"--token-file t.txt --user 1000:1000 --author me --no-auth y PWD=/a hf_model_checkpoint_dir_2024 " +
		"ssh://git@host:22/a http://host:80/a@b"
	for _, args := range [][]string{strings.Fields(line), {"sh", "-c", line + ` --token "$HF_TOKEN"; TOKEN= x`}, {"echo", ""}} {
		if got := Mask(args); !slices.Equal(got, args) {
			t.Errorf("got %q", got)
		}
	}
}

func TestMaskCutsLongCommands(t *testing.T) {
	for _, args := range [][]string{{"x", strings.Repeat("é", 5000), "y"}, make([]string, 5000), {strings.Repeat("a ", 5000)}} {
		got := strings.Join(Mask(args), " ")
		if len(got) > 1030 || len(got) < 1000 || !strings.HasSuffix(got, "…") || !utf8.ValidString(got) {
			t.Errorf("got %d bytes: %q", len(got), got)
		}
	}
}

func FuzzMask(f *testing.F) {
	f.Add("-c", `A_TOKEN="a b" x --password 'c' http://a:b@c "Cookie: d" {"secret": "e"}`)
	f.Fuzz(func(t *testing.T, first, second string) {
		args := []string{"--token", "\x01secret\x02", first, second}
		got := Mask(args)
		if all := strings.Join(got, " "); got[1] != Masked || len(all) > 1030 || !utf8.ValidString(all) || args[1] == Masked {
			t.Errorf("got %q", got)
		}
	})
}
