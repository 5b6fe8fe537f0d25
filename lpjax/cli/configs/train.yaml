# The keys, their types and their defaults are in lpjax/cli/_config/_schema.
defaults:
  - data: peaks
  - model: dense
  - solver: mgrit
  - adjoint: null # It follows the solver.
  - optimizer: null
  - experiment: peaks
  - _self_
