"""Each layer with a hand-written VJP, beside the plain form that autodiff gets."""
