"""Keras torsos and heads. Every model is made of built-in layers, so it loads without kerasrl."""
