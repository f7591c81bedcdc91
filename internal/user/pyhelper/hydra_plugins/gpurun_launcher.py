"""Hydra's multirun on gpurun: python app.py -m hydra/launcher=gpurun lr=1e-3,1e-4.

Every Hydra program inside a job imports this file, whichever launcher it uses,
so it loads nothing else until it is chosen.
"""

from __future__ import annotations

import contextlib
import logging
import os
from typing import Any, Sequence

from hydra.core import utils
from hydra.core.config_store import ConfigStore
from hydra.core.singleton import Singleton
from hydra.plugins.launcher import Launcher
from omegaconf import OmegaConf, open_dict

log = logging.getLogger(__name__)

# Any other keyword of gpurun.Executor can be added with a +.
_OPTIONS = ("num", "mem", "model", "prefer", "force", "exclude", "cpus", "ram", "name", "time",
            "grace", "retry", "priority", "preemptible", "max_parallel", "slurm", "slurm_arg",
            "snapshot")

ConfigStore.instance().store(
    group="hydra/launcher", name="gpurun", provider="gpurun",
    node=dict(_target_=f"{__name__}.GpurunLauncher", **dict.fromkeys(_OPTIONS)))


class GpurunLauncher(Launcher):  # type: ignore[misc]
    def __init__(self, **options: Any) -> None:
        self.options = {name: OmegaConf.to_object(value) if OmegaConf.is_config(value) else value
                        for name, value in options.items()}
        self._pool: Any = None  # one for all of a sweeper's batches, which so share a snapshot

    def setup(self, *, hydra_context: Any, task_function: Any, config: Any) -> None:
        self.context, self.task, self.config = hydra_context, task_function, config

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> list[Any]:
        from concurrent.futures import as_completed

        import gpurun

        utils.setup_globals()
        hydra = self.config.hydra
        utils.configure_log(hydra.hydra_logging, hydra.verbose)
        os.makedirs(str(hydra.sweep.dir), exist_ok=True)
        log.info(f"Launching {len(job_overrides)} jobs with gpurun, in {hydra.sweep.dir}")
        configs = [self._configure(number, overrides)
                   for number, overrides in enumerate(job_overrides, initial_job_idx)]
        state = Singleton.get_state()
        options = {**self.options, "name": self.options.get("name") or hydra.job.name}
        self._pool = self._pool or gpurun.Executor(**options)
        with contextlib.ExitStack() as on_error:
            pool = on_error.enter_context(self._pool)
            runs: dict[Any, Any] = {
                pool.submit(_run, state, self.context, self.task, config): config
                for config in configs}
            for run in as_completed(runs):  # Hydra itself reports only the first failure
                error, job = run.exception(), getattr(run, "job")
                log.info(f"\t#{runs[run].hydra.job.num} " + (f"(job {job}) " if job else "")
                         + ("succeeded" if error is None else f"failed: {error!r}"))
            on_error.pop_all()
        return [_failure(config, run.exception()) if run.exception() else run.result()
                for run, config in runs.items()]

    def _configure(self, number: int, overrides: Sequence[str]) -> Any:
        log.info(f"\t#{number} : {' '.join(utils.filter_overrides(overrides))}")
        config = self.context.config_loader.load_sweep_config(self.config, list(overrides))
        with open_dict(config):
            config.hydra.job.id = config.hydra.job.num = number
        return config


def _run(state: Any, context: Any, task: Any, config: Any) -> Any:
    utils.setup_globals()
    Singleton.set_state(state)
    with open_dict(config):
        config.hydra.job.id = os.environ["GPURUN_JOB_ID"]
    done = utils.run_job(hydra_context=context, task_function=_returning(task), config=config,
                         job_dir_key="hydra.sweep.dir", job_subdir_key="hydra.sweep.subdir")
    _ = done.return_value  # raises what Hydra has caught, so that the job fails and is retried
    return done


def _returning(task: Any) -> Any:
    """Hydra has no result for a run that leaves by sys.exit(0)."""
    def run(config: Any) -> Any:
        try:
            return task(config)
        except SystemExit as leaving:
            if leaving.code not in (None, 0):
                raise
            return None

    return run


def _failure(config: Any, error: BaseException | None) -> Any:
    failure = utils.JobReturn(overrides=list(config.hydra.overrides.task),
                              status=utils.JobStatus.FAILED)
    failure.return_value = error
    return failure
