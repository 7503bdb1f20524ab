"""Looking for a deployment's secrets where they must not be."""

SECRET_FILES = ("*.key", "credential", "seed")


def secrets_in(folder):
    """A telling piece of each secret under `folder`: all of a one-line secret, a line from within a key."""
    paths = [path for pattern in SECRET_FILES for path in folder.rglob(pattern)]
    return {path: max(path.read_bytes().splitlines()[-3:], key=len) for path in paths}


def leaks(secrets, files):
    """Each file that holds a secret without being that secret's own file, with the secret's path."""
    contents = {file: file.read_bytes() for file in files if file.is_file() and file not in secrets}
    return [(file, path) for file, data in contents.items() for path, text in secrets.items() if text in data]
