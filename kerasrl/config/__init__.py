"""Settings, presets and config files. Nothing here loads TensorFlow or the emulator."""
