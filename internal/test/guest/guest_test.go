package guest

import (
	"testing"

	"gpurun/internal/test/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

// A boot takes long, so the checks share four, and each goes on from what those before it have left.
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
	check("machine", "restored_jobs_have_saved_again", "cancel_jobs")
	check("containers", "start_engines", "the_first_rootless_run_frees_its_gpu_at_once",
		"a_detached_container_is_the_job", "python_in_a_container_saves", "a_deaf_container_is_killed_before_the_retry",
		"a_container_outlives_its_gpurun", "start_containers_for_a_reboot")
	m.reboot(t)
	check("containers", "containers_are_restored")
}
