from microkiln.text_files import read_text

__all__ = ["read_text"]
