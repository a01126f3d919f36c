"""The decorator that every component uses.

KFP copies a component's source into the compiled pipeline and runs it without its module. Each component
therefore imports inside its body, and only calls the library in the step image.
"""

import functools

from kfp import dsl

from diptych.config.cluster import LOCAL_IMAGE

# By default, KFP runs pip when each pod starts, and its previews would copy dataset rows into its own store.
component = functools.partial(dsl.component, base_image=LOCAL_IMAGE, install_kfp_package=False, artifact_previews=False)
