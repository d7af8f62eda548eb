#!/usr/bin/env bash
# Builds the CPU image and runs `lccf demo` in it, as the image's own user: `make test-image`.
#
# With a Docker engine, that is all. Without one it needs root and buildah. Where no registry can be reached
# either, STAND_IN=FILE.tar is the base image's file system. If FILE is missing, mmdebstrap makes it from
# Debian's packages, with this machine's apt options.
# BUILD_OPTIONS go to the build, such as a --volume with pip's settings. RUN is put in front of the demo.
set -euo pipefail
cd "$(dirname "$0")/.."
image=lightning-ccf:test
read -ra options <<<"${BUILD_OPTIONS:-}"
read -ra wrapper <<<"${RUN:-}"
demo='test "$(id -u)" = 1000 && lccf demo --out demo && test -s demo/recommender/report.html'

if docker info >/dev/null 2>&1; then
    docker build --file docker/Dockerfile --tag $image "${options[@]}" .
    exec docker run --rm --network none --shm-size 1g $image sh -c "$demo"
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export BUILDAH_ISOLATION=chroot
buildah=(buildah --storage-driver vfs --root "$work/images" --runroot "$work/run")

if [ -n "${STAND_IN:-}" ]; then
    # As in the official image, pip may install beside a `python` that is first on the path.
    [ -s "$STAND_IN" ] || mmdebstrap --variant=apt --include=ca-certificates,python3-venv \
        --aptopt="$(apt-config dump Acquire | grep -i -e Check- -e Proxy)" \
        --customize-hook='chroot "$1" python3 -m venv /usr/local' bookworm "$STAND_IN"
    base=$("${buildah[@]}" from scratch)
    "${buildah[@]}" add --quiet "$base" "$STAND_IN" /
    "${buildah[@]}" config --env PATH=/usr/local/bin:/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin "$base"
    "${buildah[@]}" commit --quiet --rm "$base" stand-in
    options+=(--pull-never --build-arg BASE_IMAGE=localhost/stand-in)
fi

"${buildah[@]}" build --file docker/Dockerfile --ignorefile docker/Dockerfile.dockerignore --tag $image "${options[@]}" .
container=$("${buildah[@]}" from --pull-never "localhost/$image")
chmod a+x "$work"
"${wrapper[@]}" "${buildah[@]}" run "$container" sh -c "$demo"
echo "The image ran the demo as user 1000."
