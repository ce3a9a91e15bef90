"""The conventions that a user can name. Importing this is cheap enough for --help."""

BVEC_CONVENTIONS = {
    "fsl": "FSL's convention",
    "voxel": "the voxel axes, without FSL's flip of x",
    "world": "world (RAS) axes",
}

TENSOR_FORMATS = {
    "fsl": ("xx xy xz yy yz zz", "fsl"),
    "mrtrix": ("xx yy zz xy xz yz", "world"),
    "dipy": ("xx xy yy xz yz zz", "fsl"),
    "ants": ("xx xy yy xz yz zz", "voxel"),
    "dmri-dcnn": ("xx xy yy xz yz zz", "world"),
}
"""Each writer's order of components, and their axes as one of `BVEC_CONVENTIONS`."""
