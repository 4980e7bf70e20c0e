#!/bin/sh
# Start a user's notebook server, with a copy of the notebooks and examples in ~/pangeo-fi.
# A folder that is already there is the user's own work, and is left alone.
set -eu
project=$(dirname "$(dirname "$0")")
mkdir -p "$HOME/pangeo-fi"
for folder in notebooks examples; do
    [ -e "$HOME/pangeo-fi/$folder" ] || cp -R "$project/$folder" "$HOME/pangeo-fi/"
done
exec jupyterhub-singleuser "$@"
