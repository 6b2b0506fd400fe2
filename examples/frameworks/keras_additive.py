"""Keras's AdditiveAttention takes queries and keys that are already projected, and its inputs in lists."""

import keras


class Bahdanau(keras.Layer):
    def __init__(self, units):
        super().__init__()
        self.query = keras.layers.Dense(units, use_bias=False)
        self.key = keras.layers.Dense(units)
        self.attention = keras.layers.AdditiveAttention()

    def call(self, query, keys, values, keep):
        inputs = [self.query(query), values, self.key(keys)]
        return self.attention(inputs, mask=[None, keep], return_attention_scores=True)
