import os
import signal
import subprocess

import gpurun
from test_executor import die, divide
from test_support import Case, jobs, reached, spools


class Tests(Case):
    def test_calls_and_commands(self):
        job = gpurun.submit("echo in $SLURM_JOB_ID; exit 3", slurm=True)
        with gpurun.Executor(num=2, slurm=True) as pool:
            gpus = pool.map(os.getenv, ["CUDA_VISIBLE_DEVICES", "SLURM_JOB_ID"])
            zero, killed = pool.submit(divide, 1, 0), pool.submit(die)
            self.assertRegex(" ".join(gpus), r"^\d,\d \d+$")
        self.assertRaises(ZeroDivisionError, zero.result)
        self.assertEqual(killed.exception().record["exit_code"], 137)
        self.assertEqual(job.wait(), 3)
        self.assertRegex(job.logs(), r"in \d+")
        self.assertEqual((jobs(), spools()), ([], []))

    def test_cancel_and_ctrl_c(self):
        script = self.start("""
            with gpurun.Executor(slurm=True, max_parallel=1) as pool:
                with test_support.together():
                    a, b, c, d = (pool.submit(test_support.gate, name) for name in "abcd")
                test_support.reached("a")
                assert b.cancel()
                test_support.let_through("a")
        """)
        reached("c")
        os.killpg(script.pid, signal.SIGINT)
        self.assertEqual(script.wait(), -signal.SIGINT)
        self.assertEqual((jobs(), spools()), ([], []))
        self.assertNotIn(os.getcwd() + "\n", subprocess.check_output(
            ["squeue", "-h", "-t", "pending,running", "-o", "%Z"], text=True))
        self.assertFalse(os.path.exists("b.started") or os.path.exists("d.started"))
