# The keys, their types and their defaults are in lpjax/cli/_schema.
defaults:
  - lpjax_schema
  - _self_
  - data: peaks
  - model: dense
  - solver: mgrit
  - adjoint: ${solver}
  - experiment: peaks
