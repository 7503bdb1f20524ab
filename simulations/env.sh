# Source this from the repository's root, in a subshell, before a plain `flwr run`.
# It keeps Flower and Ray on this machine, and stops Flower's local SuperLink when the subshell ends.
export HEALSPLIT_CACHE="${HEALSPLIT_CACHE:-$HOME/.cache/healsplit}"
export PATH="$PWD/.venv/bin:$PATH"
# If the package is not installed, the subshell ends here: Flower must not start without these.
HEALSPLIT_QUIET="$(python -m healsplit_flwr.support.environment)" || exit
eval "$HEALSPLIT_QUIET"
# The home folder below would hide the token of a Ray cluster.
[ ! -f "$HOME/.ray/auth_token" ] || export RAY_AUTH_TOKEN_PATH="${RAY_AUTH_TOKEN_PATH:-$HOME/.ray/auth_token}"

# Ray queries cloud metadata addresses unless it finds this file in the home folder.
HEALSPLIT_HOME="$(mktemp -d /tmp/hs-XXXXXXXX)"
export HOME="$HEALSPLIT_HOME" FLWR_HOME="$HEALSPLIT_HOME/flwr" RAY_TMPDIR="$HEALSPLIT_HOME"
echo '{}' > "$HOME/ray_bootstrap_config.yaml"
export MPLCONFIGDIR="$HOME/matplotlib"

# On its default port, `flwr run` would reuse another project's SuperLink, with that project's environment.
FLWR_LOCAL_SUPERLINK_HTTP_API_PORT="$(python -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')"
export FLWR_LOCAL_SUPERLINK_HTTP_API_PORT

# In the subshell ~ is this folder, so give absolute paths. Only what Flower, Ray and Matplotlib put there is removed.
trap 'python -m simulations.stop_superlink; cd "$HEALSPLIT_HOME" && rm -rf flwr matplotlib ray ray_*.yaml && rmdir "$PWD"' EXIT
