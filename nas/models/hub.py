"""Finding out quickly whether timm's weights can be had. Offline, the hub client retries for most of a minute."""

from nas.common.errors import UserError, import_extra

_WEIGHTS = "model.safetensors"
_TIMEOUT = 10.0
_NOT_FOUND = 404


def cached_weights(name: str) -> str | None:
    config, hub = import_extra("timm", "timm").get_pretrained_cfg(name), import_extra("huggingface_hub", "timm")
    found = hub.try_to_load_from_cache(config.hf_hub_id, _WEIGHTS) if config and config.hf_hub_id else None
    return found if isinstance(found, str) else None


def require_reachable(name: str) -> None:
    config, hub = import_extra("timm", "timm").get_pretrained_cfg(name), import_extra("huggingface_hub", "timm")
    if config and config.hf_hub_id and not cached_weights(name):
        try:
            hub.get_hf_file_metadata(hub.hf_hub_url(config.hf_hub_id, _WEIGHTS), timeout=_TIMEOUT)
        except hub.errors.HfHubHTTPError as error:
            status = getattr(error.response, "status_code", None)
            if status != _NOT_FOUND:  # which leaves the download to find them in another file
                raise UserError(
                    f"timm could not fetch {name}, since Hugging Face, or a filter on this network, refuses the "
                    f"request with status {status}"
                ) from None
        except Exception as error:  # the HTTP library's own kinds, which differ between the client's versions
            raise UserError(f"timm could not fetch {name}, since Hugging Face cannot be reached: {error}") from None
