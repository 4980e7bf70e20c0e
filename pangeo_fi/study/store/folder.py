from pangeo_fi.data.storage.folder import Folder

__all__ = ["Folder"]
