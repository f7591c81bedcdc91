import os

import gpurun
from test_executor import die, divide
from test_support import Case, jobs, spools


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
