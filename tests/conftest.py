import jax

# Eight virtual devices check the sharded solver; float64 lets tests compare to 1e-10.
jax.config.update("jax_num_cpu_devices", 8)
jax.config.update("jax_enable_x64", True)
