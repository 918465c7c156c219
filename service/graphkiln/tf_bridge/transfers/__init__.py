"""A reference runtime for host transfers, for which the stock wheel has no kernels.

It knows TensorFlow's conventions and nothing of the passes, so that their faults cannot hide.
"""
