"""Networks. `card` and `runtime` use a trained model; every other module here needs TensorFlow."""
