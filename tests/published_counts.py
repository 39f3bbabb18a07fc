"""Resolution, parameters and MACs with 1,000 classes, as measured on timm's and torchvision's models."""

PUBLISHED_COUNTS = {
    "efficientnetv2-s": (384, 21_458_488, 8_365_617_152),
    "efficientnetv2-m": (480, 54_139_356, 24_582_460_384),
    "efficientnetv2-l": (480, 118_515_272, 56_079_699_008),
    "efficientnetv2-xl": (512, 208_119_808, 93_353_451_520),
    "efficientnetv2-b0": (224, 7_139_704, 718_086_176),
    "efficientnetv2-b1": (240, 8_141_052, 1_196_819_360),
    "efficientnetv2-b2": (260, 10_096_086, 1_697_542_832),
    "efficientnetv2-b3": (300, 14_358_406, 3_011_458_816),
    "efficientnet-b0": (224, 5_288_548, 385_814_752),
    "efficientnet-b1": (240, 7_794_184, 686_802_832),
    "efficientnet-b2": (260, 9_109_994, 993_561_872),
    "efficientnet-b3": (300, 12_233_232, 1_827_141_392),
    "efficientnet-b4": (380, 19_341_616, 4_393_771_024),
    "efficientnet-b5": (456, 30_389_784, 10_266_384_752),
    "efficientnet-b6": (528, 43_040_704, 19_067_593_536),
    "efficientnet-b7": (600, 66_347_960, 37_745_884_192),
    "resnet50-a": (224, 25_557_032, 3_857_973_248),
    "resnet50-b": (224, 25_557_032, 4_089_184_256),
    "resnet50-c": (224, 25_576_264, 4_328_824_832),
    "resnet50-d": (224, 25_576_264, 4_328_824_832),
}
