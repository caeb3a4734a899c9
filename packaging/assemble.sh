#!/usr/bin/env bash
# assemble.sh PROGRAM DIR: packs a program that has been built, and leaves that package as the only one in DIR.
set -euo pipefail
shopt -s inherit_errexit
umask 022
program="$(realpath "$1")" out="$(realpath -m "$2")"
cd "$(dirname "$0")/.."

mkdir -p "$out"
work="$(mktemp -d "$out/work.XXXXXX")"
trap 'rm -rf "$work"' EXIT
# Where dpkg's tools look for a package's files.
root="$work/debian/tidepool"
share="$root/usr/share"
doc="$share/doc/tidepool"

version="$("$program" --version | cut -d' ' -f2)"
if [[ -e .git ]]; then
    # So that apt takes the package of a later commit as an upgrade.
    version+="+git$(TZ=UTC git log -1 --no-show-signature --date=format-local:%Y%m%d%H%M%S --format=%cd.%h)"
    : "${SOURCE_DATE_EPOCH:=$(git log -1 --no-show-signature --format=%ct)}"
fi
export SOURCE_DATE_EPOCH="${SOURCE_DATE_EPOCH:-$(date +%s)}"
# Whoever builds it.
name="${DEBFULLNAME:-$(git config user.name || id -un)}"
email="${DEBEMAIL:-$(git config user.email || echo "$(id -un)@$(uname -n)")}"

# put FILE: from standard input.
put() {
    install -D -m 644 /dev/stdin "$1"
}

install -D "$program" "$root/usr/bin/tidepool"
for unit in config/*.service; do
    sed -e 's|/usr/local/bin/tidepool|/usr/bin/tidepool|' \
        -e 's|docs/deployment.md installs it|See /usr/share/doc/tidepool/docs/deployment.md|' "$unit" |
        put "$root/usr/lib/systemd/system/${unit##*/}"
done
put "$root/etc/needrestart/conf.d/tidepool.conf" <packaging/needrestart.conf
"$program" completions bash | put "$share/bash-completion/completions/tidepool"
"$program" completions zsh | put "$share/zsh/vendor-completions/_tidepool"
"$program" completions fish | put "$share/fish/vendor_completions.d/tidepool.fish"

# Not beside the manual, which small images leave out. The links there keep the manual's own links working.
mkdir -p "$share/tidepool" "$doc"
cp -r config examples "$share/tidepool/"
rm "$share"/tidepool/config/*.service
ln -s ../../tidepool/config ../../tidepool/examples "$doc/"
ln -s ../../common-licenses/Apache-2.0 "$doc/LICENSE"
cp -r README.md CONTRIBUTING.md docs "$doc/"
gzip -9n <packaging/tidepool.1 | put "$share/man/man1/tidepool.1.gz"
packaging/credits.sh "$doc"
gzip -9n <<END | put "$doc/changelog.gz"
tidepool ($version) unstable; urgency=medium

  * Built from source. The repository's log has the changes.

 -- $name <$email>  $(date -uR -d "@$SOURCE_DATE_EPOCH")
END
# Whatever umask the checkout was made with.
chmod -R u=rwX,go=rX "$root"

install -D -t "$root/DEBIAN" packaging/{postinst,postrm}
(cd "$root" && find etc -type f -printf '/%p\n') | put "$root/DEBIAN/conffiles"
(cd "$root" && find usr -type f -print0 | LC_ALL=C sort -z | xargs -0 md5sum) | put "$root/DEBIAN/md5sums"
cp packaging/control "$work/debian/"
sed -i "/^Source:/a Maintainer: $name <$email>" "$work/debian/control"
zcat "$doc/changelog.gz" >"$work/debian/changelog"
(cd "$work" && dpkg-shlibdeps debian/tidepool/usr/bin/tidepool && dpkg-gencontrol -Pdebian/tidepool)

dpkg-deb --root-owner-group --build "$root" "$work" >/dev/null
package="$(basename "$work"/*.deb)"
rm -f "$out"/tidepool_*.deb
mv "$work/$package" "$out/"
echo "Made $out/$package"
