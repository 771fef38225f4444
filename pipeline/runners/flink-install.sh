#!/usr/bin/env bash
# Installs a Flink component in tokenbeam's cache directory, unless it is already installed, and prints its path.
#
#   flink-install.sh job-server [FLINK [BEAM]]   Beam's job server, assembled by Maven
#   flink-install.sh flink [FLINK]               a directory of Flink's jars, downloaded by pip
#
# FLINK is a release such as 2.1.3. For the job server, a minor version such as 2.1 is enough.
set -euo pipefail

script_directory=$(cd "$(dirname "$0")" && pwd)
cache_directory=${XDG_CACHE_HOME:-$HOME/.cache}/tokenbeam
flink_version=${2:-1.20.3} # The default Beam is built against this release.
flink_minor_version=$(cut -d . -f 1,2 <<<"$flink_version")
beam_version=${3:-2.77.0}

install_job_server() {
    command -v mvn >/dev/null || { echo "Maven is not installed." >&2; exit 1; }
    echo "Assembling Beam's job server for Flink $flink_minor_version. This happens once." >&2
    cp "$script_directory/pom.xml" "$temporary_directory"
    mvn --batch-mode --quiet --file "$temporary_directory/pom.xml" \
        -Dbeam.version="$beam_version" -Dflink.minor="$flink_minor_version" jar:jar shade:shade >&2
    mv "$temporary_directory/target/flink-job-server-1.jar" "$target"
}

install_flink() {
    echo "Downloading Flink $flink_version. This happens once." >&2
    python3 -m pip install --quiet --disable-pip-version-check --no-deps --use-pep517 --target "$temporary_directory" \
        "apache-flink-libraries==$flink_version" >&2
    mkdir "$temporary_directory/lib"
    mv "$temporary_directory"/pyflink/lib/{flink-dist,log4j}-*.jar "$temporary_directory/lib"
    mv "$temporary_directory/lib" "$target"
}

case ${1:-} in
job-server) target=$cache_directory/flink-$flink_minor_version-job-server-$beam_version.jar ;;
flink) target=$cache_directory/flink-$flink_version ;;
*)
    echo "Usage: $0 job-server|flink" >&2
    exit 2
    ;;
esac

if [[ ! -e $target ]]; then
    mkdir -p "$cache_directory"
    temporary_directory=$(mktemp -d "$cache_directory/partial.XXXXXX")
    trap 'rm -rf "$temporary_directory"' EXIT
    "install_${1/-/_}"
fi
echo "$target"
