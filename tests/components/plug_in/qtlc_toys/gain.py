from qtlc.components import Number, NumpyCall, Stage


class Gain(Stage):
    """Multiplies each value by a trained factor, and adds `offset`."""

    word = "gain"
    has_weights = True

    offset: Number = 0.0

    def output_shape(self, shape):
        return shape

    def weight_shapes(self, shape):
        return {"factors": shape or (None,)}

    def forward(self, batch, weights):
        return batch * weights["factors"] + self.offset

    def in_numpy(self):
        return NumpyCall(apply_gain, offset=self.offset)


def apply_gain(batch, weights, offset):
    return batch * weights["factors"] + offset
