# The keys, their types and their defaults are in lpjax/cli/_config/_schema.
defaults:
  - run_folders
  - data: peaks
  - model: dense
  - solver: null # It is mgrit, or auto for a model._target_.
  - adjoint: null # It follows the solver.
  - optimizer: null
  - experiment: peaks
  - _self_
