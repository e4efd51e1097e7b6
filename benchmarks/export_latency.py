"""Time a SavedModel with oneDNN on, at batch 1 and 7: export_latency.py SAVED_MODEL."""

import os
import statistics
import sys
import timeit

os.environ["TF_ENABLE_ONEDNN_OPTS"] = "1"

import tensorflow as tf

model = tf.saved_model.load(sys.argv[1])
serve = model.signatures["serving_default"]
for batch in (1, 7):
    specs = serve.structured_input_signature[1]
    inputs = {name: tf.zeros([batch, *spec.shape[1:]], spec.dtype) for name, spec in specs.items()}
    seconds = timeit.repeat(lambda inputs=inputs: serve(**inputs), number=1, repeat=50)
    print(f"batch {batch}: {statistics.median(seconds) * 1e3:.1f} ms")
