import numpy as np

from .case import Weight, case, floats
from .microsoft import ms

case("Affine", "Affine", [floats(2, 3)], version=7, alpha=2.0, beta=-1.0)
case("Scale", "Scale", [floats(2, 3)], version=7, scale=3.0)
case("ScaledTanh", "ScaledTanh", [floats(2, 3)], version=7, alpha=2.0, beta=0.5)
case("ParametricSoftplus", "ParametricSoftplus", [floats(2, 3, scale=50)], version=7, alpha=2.0, beta=0.5)
case("ImageScaler", "ImageScaler", [floats(2, 3, 2, 2)], version=7, scale=0.5, bias=[1.0, 2.0, 3.0])
case("Crop_border", "Crop", [floats(1, 2, 6, 7)], version=7, border=[1, 2, 0, 3])
case("Crop_scale", "Crop", [floats(1, 2, 6, 7)], version=7, border=[1, 2, 0, 0], scale=[2, 3])
case("DynamicSlice", "DynamicSlice", [floats(3, 4), np.int64([1]), np.int64([-1]), np.int64([1])], version=9)

ms("ExpandDims", [floats(2, 3), Weight(np.int32(-1))])
ms("GatherND", [floats(2, 3, 4), np.int32([[1, 2], [0, 1]])])
ms("GridSample", [floats(1, 2, 3, 4), floats(1, 2, 2, 2)], mode="bilinear", padding_mode="border", align_corners=1)
ms("Range", [np.int32(2), np.int32(6)])
ms("Range_step", [Weight(np.float32([number])) for number in (5, 1, -1.5)])
ms("Trilu", [floats(3, 4), np.int64(1)], upper=0)
ms("TransposeMatMul", [floats(4, 2), floats(3, 4)], transA=1, transB=1, alpha=2.0)
