# The files are built already, and go in as they are.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
# What RHEL 8 can read.
%global _binary_payload w6.gzdio
%global _binary_filedigest_algorithm 8

Name: keel
Version: @VERSION@
Release: 1
Summary: MPI library that never hangs in silence
License: MIT OR Apache-2.0
# Keel must not be taken for the libmpi that another package needs.
AutoReqProv: no
Requires: glibc >= @GLIBC@
Requires: libgcc
Recommends: gcc glibc-devel libibverbs openssh-clients
Suggests: environment-modules gcc-c++ gcc-gfortran

%description
Keel runs MPI programs on shared memory, TCP, InfiniBand and RoCE. It recovers
from network faults, names the cause of a hang, and has a simulator that finds
rare hangs and replays them.

It lives in /usr/lib/keel, beside any other MPI. Use mpicc.keel and
mpiexec.keel, or "module load keel" for the plain names.

%install
cp --archive "%{_topdir}/tree/usr" "%{buildroot}"

%files
%defattr(-, root, root, -)
/usr/lib/keel
%dir /usr/share/modulefiles/keel
@LINKS@
