# For deploy/package, which stages the files and defines the macros that rpm does not.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none

Name:           torsion
Version:        %{torsion_version}
Release:        1%{?dist}
Summary:        Cluster resource manager that replaces Torque and Maui
License:        Apache-2.0
Group:          System Environment/Daemons
Suggests:       criu iproute logrotate nftables openssh-clients
Conflicts:      torque torque-client torque-devel torque-libs torque-mom torque-scheduler torque-server
Conflicts:      maui maui-client maui-server slurm-torque gridengine
Conflicts:      openpbs-client openpbs-execution openpbs-server

%description
%(cat '%{description_file}')

%install
cp -a '%{staged}/.' '%{buildroot}'

# Nothing is started: only `torsion setup` or `torsion join` knows what this host is to be.
%post
/sbin/ldconfig
[ ! -d /run/systemd/system ] || systemctl daemon-reload || :

%preun
if [ "$1" -eq 0 ] && [ -d /run/systemd/system ]; then
    systemctl disable --now torsion-mom.service torsion-server.service || :
fi

# Jobs go on running, and /var/spool/torque stays. A server is upgraded before its MOM.
%postun
/sbin/ldconfig
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
    if [ "$1" -ge 1 ]; then
        systemctl try-restart torsion-server.service || :
        systemctl try-restart torsion-mom.service || :
    fi
fi

%files -f %{_topdir}/files

%changelog
* %{today} %{packager} - %{version}-1
- See CHANGELOG.md.
