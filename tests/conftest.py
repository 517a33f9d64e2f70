from hypothesis.internal.conjecture import providers

# Hypothesis also draws from the constants of whichever modules are loaded. Even under
# `derandomize`, its examples would then depend on the tests that a worker happened to run before.
providers._get_local_constants = providers.Constants
