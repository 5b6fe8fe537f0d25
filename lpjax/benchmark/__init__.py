"""The measurements behind `lpjax bench`. They need JAX alone, and are not a public interface."""
