"""``python -m pangeo_fi`` is the ``pangeo-fi`` command."""

from pangeo_fi.cli.main import main

if __name__ == "__main__":
    main(prog_name="pangeo-fi")
