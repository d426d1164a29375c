"""A Keras model across releases of TensorFlow."""
