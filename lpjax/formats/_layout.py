"""The parts of the reference's flat vector of weights."""

from lpjax.formats._config import Config


def sizes(config: Config) -> tuple[int, int, int]:
    """How many weights the opening layer, all residual layers and the classifier have."""
    if config.network_type == "dense":
        opening = config.nchannels * config.nfeatures + 1 if config.weights_open_init else 0
        layer = config.nchannels**2 + 1
    else:
        opening, layer = 0, 9 * (config.nchannels // config.nfeatures) ** 2 + config.nfeatures
    return opening, (config.nlayers - 2) * layer, config.nclasses * (config.nchannels + 1)
