# Hydra's folders are the runs' own, and it writes nothing into them unless it is asked to.
# This file comes first in train.yaml, so that an experiment can override it.
defaults:
  - _self_
  - override /hydra/hydra_logging: none
  - override /hydra/job_logging: none

hydra:
  run:
    dir: ${out}
  sweep:
    dir: ${out}
  output_subdir: null
  job:
    config:
      override_dirname:
        exclude_keys: [out]
