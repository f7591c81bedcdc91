package guest

import (
	"testing"

	"gpurun/internal/test/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

// A boot takes long, so the checks share three, and each goes on from what those before it have left.
func TestLifeOfAMachine(t *testing.T) {
	m := boot(t)
	check := func(file string, functions ...string) {
		for _, function := range functions {
			t.Run(function, func(t *testing.T) { m.run(t, "check "+file+" "+function) })
		}
	}
	check("machine", "every_task_is_moved", "start_jobs", "a_logout_that_kills_lets_jobs_save", "an_oom_kill_ends_one_job",
		"a_task_stays_under_its_limits", "what_a_task_has_detached_outlives_a_logout")
	m.reboot(t)
	check("machine", "jobs_have_saved_and_are_restored", "restored_jobs_save_at_a_logout_without_linger")
	m.reboot(t)
	check("machine", "restored_jobs_have_saved_again")
}
