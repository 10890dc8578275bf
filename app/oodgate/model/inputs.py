"""What a network's input should be: as the user says, or else its checkpoint, or else its own config."""

from typing import Annotated, Any

import msgspec
import timm
from msgspec import Meta, Struct

from oodgate.errors import ModelError
from oodgate.imaging.preprocessing import ChannelOrder, CropMode, Interpolation, Preprocessing
from oodgate.model.checkpoint import Checkpoint
from oodgate.model.foreign import Foreign

_ONE_TO_THREE = Meta(min_length=1, max_length=3)
_OTHER_NAMES = {
    "input_size": ("img_size", "image_size"),
    "mean": ("image_mean", "img_mean", "norm_mean"),
    "std": ("image_std", "img_std", "norm_std"),
}
_SCALE_HINT = " It is for pixels from 0 to 1, so divide values for 0 to 255 by 255."


class InputSettings(Struct, frozen=True):
    """None means not stated."""

    input_size: Annotated[tuple[Annotated[int, Meta(ge=1, le=4096)], ...], _ONE_TO_THREE] | None = None
    mean: Annotated[tuple[Annotated[float, Meta(ge=0, le=1)], ...], _ONE_TO_THREE] | None = None
    std: Annotated[tuple[Annotated[float, Meta(gt=0, le=10)], ...], _ONE_TO_THREE] | None = None
    crop_pct: Annotated[float, Meta(ge=0.1, le=2)] | None = None
    crop_mode: CropMode | None = None
    interpolation: Interpolation | None = None
    channel_order: ChannelOrder | None = None
    bit_depth: int | None = None

    @classmethod
    def checked(cls, stated: dict[str, Any], checkpoint: Checkpoint | None) -> InputSettings:
        """`stated` holds the user's values, by field."""
        values = {}
        for field in msgspec.structs.fields(cls):
            flag = source = "--" + field.name.replace("_", "-")
            value = stated.get(field.name)
            if value is None and checkpoint and field.name != "bit_depth":
                value = checkpoint.setting(field.name, *_OTHER_NAMES.get(field.name, ()))
                source = f"The {field.name} in {checkpoint.path}, which {flag} would override,"
            if field.name in _OTHER_NAMES and isinstance(value, int | float | str):
                value = str(value).strip("()[]").replace(",", " ").split()
            elif isinstance(value, str):
                value = value.lower()
            try:
                values[field.name] = msgspec.convert(value, field.type, strict=False)
            except msgspec.ValidationError as error:
                hint = _SCALE_HINT if field.name in ("mean", "std") else ""
                raise ModelError(f"{source} cannot be {value}: {error}.{hint}") from error
        return cls(**values)

    @property
    def unstated(self) -> tuple[str, ...]:
        return tuple(name for name in self.__struct_fields__ if getattr(self, name) is None and name != "bit_depth")

    @property
    def height_and_width(self) -> tuple[int, int] | None:
        """The size is a side, or a height and a width, or timm's channels, height and width."""
        if self.input_size is None:
            return None
        height, width = (self.input_size * 2)[-2:]
        if min(height, width) < 16:
            raise ModelError(
                f"An input {height} high and {width} wide is too small. The order is channels, height, width."
            )
        return height, width

    def preprocessing(self, network: Any, stored_order: ChannelOrder | None = None) -> Preprocessing:
        """timm has no place for the order of channels, so a folder keeps it apart."""
        config = (
            network.pretrained_cfg if isinstance(network, Foreign) else timm.data.resolve_model_data_config(network)
        )
        channels, *usual_size = config["input_size"]
        channels = getattr(network, "in_chans", channels)
        if channels not in (1, 3):
            raise ModelError(f"The model takes {channels} channels. Only greyscale and RGB models are supported.")
        height, width = self.height_and_width or usual_size
        return Preprocessing(
            height,
            width,
            self.crop_pct or config["crop_pct"],
            self.crop_mode or config["crop_mode"],
            self.interpolation or config["interpolation"],
            _for_each_channel(self.mean or config["mean"], channels),
            _for_each_channel(self.std or config["std"], channels),
            self.bit_depth,
            channel_order=self.channel_order or stored_order or config.get("channel_order", "rgb"),
        )


def _for_each_channel(values: tuple[float, ...], channels: int) -> tuple[float, ...]:
    if len(values) == 2:
        raise ModelError(f"A mean or std has one value or three, not {list(values)}.")
    return tuple(values) if len(values) == channels else (sum(values) / len(values),) * channels
