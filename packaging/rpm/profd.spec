# `packaging/build` defines the profd_* macros, and lays out the files.
Name: profd
Version: %{profd_version}
Release: %{profd_revision}
Summary: %{profd_summary}
License: MIT OR Apache-2.0
Packager: %{profd_maintainer}
Requires: systemd
Requires(post): systemd
Requires(preun): systemd
Requires(postun): systemd

# The files are final: no stripping, no debug package and no links by build-id.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
%global _binary_payload w9.zstdio

%description
%{profd_description}

%install
cp -a "%{profd_root}/." "%{buildroot}"

%post
systemd-sysusers profd.conf
if [ "$1" = 1 ]; then systemctl preset profd.service || :; fi

%preun
if [ "$1" = 0 ]; then
    if [ -d /run/systemd/system ]; then systemctl stop profd.service || :; fi
    systemctl disable profd.service || :
fi

%postun
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
    if [ "$1" -ge 1 ]; then systemctl try-restart profd.service || :; fi
fi

%files -f %{profd_files}
%dir /etc/profd
%dir /usr/share/licenses/profd
