// The machine that the scenario file describes. README.md has the format.
#pragma GCC visibility push(hidden)

enum { MAX_CARDS = 64, MAX_INSTANCES = 7, MAX_PROCESSES = 1024, NONE = -1 };
enum { COMPUTE = 1, GRAPHICS = 2, MPS = 4 };
enum { NVLINK = -2 }; // in links, beside NVML's own PCIe levels
enum { FABRIC_FAILED = 4 };
enum memory { MEMORY_V2, MEMORY_V1, MEMORY_NONE };
enum pids { PIDS_OURS, PIDS_FOREIGN, PIDS_ONE, PIDS_HIDDEN };

// A card, or one MIG instance of it.
struct device {
	char name[96], uuid[96];
	long long total, reserved, used, util, energy; // MiB, percent, mJ
	int exists, mode, persistent, mig, error, query_error, reset, wddm;
	int recovery, fabric; // as NVML numbers them, or for the fabric FABRIC_FAILED
	int gi; // an instance's GPU instance, whose memory it shares
	enum memory memory;
};

struct process {
	struct device *device;
	long long mib;
	int pid, lists, ghost;
};

struct scenario {
	char driver[80], log[4096], hang[16], crash[16];
	int init_error, init_delay, cards, processes;
	enum pids pids;
	struct device device[MAX_CARDS][1 + MAX_INSTANCES]; // [card][0] is the card
	struct process process[MAX_PROCESSES];
	int links[MAX_CARDS][MAX_CARDS];
};

extern struct scenario now;

// load rereads $FAKE_GPUS into now, and returns 0 if there is no such file.
int load(void);

#pragma GCC visibility pop
