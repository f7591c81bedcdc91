// Reads the scenario file. A mistake in it ends the process with the line's
// number, so that a test cannot pass on a scenario that it did not mean.
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "scenario.h"

#define IS(word, literal) (strcmp(word, literal) == 0)
#define SET(field, ...) snprintf(field, sizeof(field), __VA_ARGS__)

struct scenario now;
static int line_number;
static char *rest; // of the current line

static _Noreturn void reject(const char *word)
{
	fprintf(stderr, "fakenvml: line %d of the scenario: cannot use \"%s\"\n", line_number, word);
	_exit(70);
}

// next returns the next word without its double quotes, or "" at the end.
static char *next(void)
{
	rest += strspn(rest, " \t\n");
	if (*rest == '#')
		return "";
	char *word = rest, *end = rest;
	for (int quoted = 0; *rest && (quoted || !strchr(" \t\n", *rest)); rest++) {
		if (*rest == '"')
			quoted = !quoted;
		else
			*end++ = *rest;
	}
	if (*rest)
		rest++;
	*end = 0;
	return word;
}

static long long amount(const char *word)
{
	if (IS(word, "none"))
		return NONE;
	char *end;
	long long n = strtoll(word, &end, 10);
	if (end == word || *end || n < 0)
		reject(word);
	return n;
}

static int below(const char *word, int limit)
{
	long long n = amount(word);
	if (n == NONE || n >= limit)
		reject(word);
	return n;
}

// choice returns the position of word in a list that ends with NULL.
static int choice(const char *word, const char *const *list)
{
	for (int i = 0; list[i]; i++)
		if (IS(word, list[i]))
			return i;
	reject(word);
}
#define CHOICE(word, ...) choice(word, (const char *const[]){__VA_ARGS__, NULL})

static void add_cards(int count)
{
	for (; now.cards < count; now.cards++) {
		int i = now.cards;
		struct device *card = now.device[i];
		*card = (struct device){.exists = 1, .name = "NVIDIA Fake", .total = 81920, .persistent = 1};
		SET(card->uuid, "GPU-%08x-0000-4000-8000-%012x", 0xfa4e0000 + i, i);
		for (int slot = 1; slot <= MAX_INSTANCES; slot++)
			card[slot].exists = 0;
		for (int peer = 0; peer <= i; peer++)
			now.links[i][peer] = now.links[peer][i] = NONE;
	}
}

static void set(struct device *d, char *key)
{
	char *value = strchrnul(key, '=');
	if (*value)
		*value++ = 0;
	if (IS(key, "name")) SET(d->name, "%s", value);
	else if (IS(key, "uuid")) SET(d->uuid, "%s", value);
	else if (IS(key, "total")) d->total = amount(value);
	else if (IS(key, "reserved")) d->reserved = amount(value);
	else if (IS(key, "used")) d->used = amount(value);
	else if (IS(key, "util")) d->util = amount(value);
	else if (IS(key, "energy")) d->energy = amount(value);
	else if (IS(key, "memory")) d->memory = CHOICE(value, "v2", "v1", "none");
	else if (IS(key, "mode")) d->mode = CHOICE(value, "default", "thread", "prohibited", "exclusive");
	else if (IS(key, "persistent")) d->persistent = CHOICE(value, "off", "on");
	else if (IS(key, "mig")) d->mig = CHOICE(value, "off", "on");
	else if (IS(key, "error")) d->error = amount(value);
	else if (IS(key, "query-error")) d->query_error = amount(value);
	else if (IS(key, "reset")) d->reset = CHOICE(value, "done", "needed");
	else if (IS(key, "recovery")) d->recovery = CHOICE(value, "none", "reset", "reboot", "drain-p2p", "drain-reset");
	else if (IS(key, "fabric")) d->fabric = CHOICE(value, "none", "not-started", "in-progress", "done", "failed");
	else if (IS(key, "model")) d->wddm = CHOICE(value, "linux", "wddm");
	else if (IS(key, "gi")) d->gi = amount(value);
	else if (IS(key, "lost")) d->error = 15;
	else reject(key);
}

static void read_cards(void)
{
	int count = below(next(), MAX_CARDS + 1);
	add_cards(count);
	now.cards = count;
	for (char *word; *(word = next());)
		for (int i = 0; i < count; i++) {
			char copy[256];
			SET(copy, "%s", word);
			set(now.device[i], copy);
		}
}

static void read_card(void)
{
	char *instance = next();
	int index = below(strsep(&instance, ":"), MAX_CARDS);
	add_cards(index + 1);
	struct device *d = now.device[index];
	if (instance) {
		int number = below(instance, MAX_INSTANCES);
		d->mig = 1;
		d += 1 + number;
		if (!d->exists) {
			*d = (struct device){.exists = 1, .total = 10240, .gi = 1 + number};
			struct device card = *now.device[index];
			SET(d->name, "%.80s MIG 1g.10gb", card.name);
			SET(d->uuid, "MIG-%08x-%04x-4000-8000-%012x", 0xfa4e0000 + index, number, index);
		}
	}
	for (char *word; *(word = next());)
		set(d, word);
}

// find takes an index, CARD:MIG or a UUID. It gives NULL for a device that is
// not there, as when a test takes away the card under a running task.
static struct device *find(char *name)
{
	if (*name == 'G' || *name == 'M') {
		for (int i = 0; i < now.cards; i++)
			for (int slot = 0; slot <= MAX_INSTANCES; slot++)
				if (now.device[i][slot].exists && IS(name, now.device[i][slot].uuid))
					return &now.device[i][slot];
		return NULL;
	}
	int index = below(strsep(&name, ":"), MAX_CARDS);
	int slot = name ? 1 + below(name, MAX_INSTANCES) : 0;
	return index < now.cards ? &now.device[index][slot] : NULL;
}

static void read_process(void)
{
	char *devices = next();
	struct process p = {0};
	p.pid = amount(next());
	p.mib = amount(next());
	for (char *word; *(word = next());) {
		if (IS(word, "ghost"))
			p.ghost = 1;
		else
			p.lists |= 1 << CHOICE(word, "compute", "graphics", "mps");
	}
	if (!p.lists)
		p.lists = COMPUTE;
	while (devices) {
		if (now.processes == MAX_PROCESSES)
			reject("so many processes");
		if ((p.device = find(strsep(&devices, ","))))
			now.process[now.processes++] = p;
	}
}

static void read_link(void)
{
	int members[MAX_CARDS], count = 0;
	for (char *list = next(); list && count < MAX_CARDS;)
		members[count++] = below(strsep(&list, ","), now.cards);
	char *kind = next();
	int level = IS(kind, "nvlink") ? NVLINK : 10 * CHOICE(kind, "board", "switch", "switches", "bridge", "node", "system");
	for (int i = 0; i < count; i++)
		for (int j = 0; j < count; j++)
			now.links[members[i]][members[j]] = level;
}

static void read_line(const char *path)
{
	char *word = next();
	if (!*word) return;
	else if (IS(word, "cards")) read_cards();
	else if (IS(word, "card")) read_card();
	else if (IS(word, "process")) read_process();
	else if (IS(word, "link")) read_link();
	else if (IS(word, "driver")) SET(now.driver, "%s", next());
	else if (IS(word, "pids")) now.pids = CHOICE(next(), "ours", "foreign", "one", "hidden");
	else if (IS(word, "init-error")) now.init_error = amount(next());
	else if (IS(word, "init-delay")) now.init_delay = amount(next());
	else if (IS(word, "hang")) CHOICE(word = next(), "init", "query", "off"), SET(now.hang, "%s", word);
	else if (IS(word, "crash")) CHOICE(word = next(), "init", "query", "symbol", "off"), SET(now.crash, "%s", word);
	else if (IS(word, "log")) {
		const char *name = next(), *slash = strrchr(path, '/');
		SET(now.log, "%.*s%s", *name != '/' && slash ? (int)(slash + 1 - path) : 0, path, name);
	} else reject(word);
	if (*(word = next()))
		reject(word);
}

int load(void)
{
	SET(now.driver, "580.65.06");
	now.log[0] = now.hang[0] = now.crash[0] = 0;
	now.init_error = now.init_delay = now.cards = now.processes = now.pids = 0;

	const char *path = getenv("FAKE_GPUS");
	FILE *file = path ? fopen(path, "re") : NULL;
	if (!file)
		return 0;
	char line[4096];
	// A line without its newline is still being written.
	for (line_number = 1; (rest = fgets(line, sizeof line, file)) && strchr(line, '\n'); line_number++)
		read_line(path);
	fclose(file);
	return 1;
}
