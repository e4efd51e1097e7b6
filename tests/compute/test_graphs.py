import numpy as np
import tensorflow as tf

from kerasrl.compute.graphs import Compiled


def test_what_xla_cannot_compile_still_runs(caplog):
    doubled = Compiled(lambda x: tf.numpy_function(lambda a: 2 * a, [x], tf.float32), xla=True)
    assert doubled(np.ones(2, np.float32)).tolist() == [2, 2]
    assert "XLA cannot compile" in caplog.text
