# The `railyard` command, and the modules that only it uses.
noinst_LIBRARIES += src/liblearn.a
src_liblearn_a_SOURCES = \
  src/learn/evidence.cpp src/learn/evidence.hpp \
  src/learn/fit.cpp src/learn/fit.hpp \
  src/learn/test_log.cpp src/learn/test_log.hpp

if HAVE_CLI11
bin_PROGRAMS += railyard
railyard_SOURCES = \
  src/cli/bench.cpp src/cli/bench.hpp \
  src/cli/bench_leader.cpp \
  src/cli/bench_member.cpp \
  src/cli/bench_plan.cpp \
  src/cli/bench_secret.cpp \
  src/cli/bench_verdict.cpp \
  src/cli/channel.cpp src/cli/channel.hpp \
  src/cli/commands.hpp \
  src/cli/doctor.cpp \
  src/cli/env.cpp \
  src/cli/launch.cpp src/cli/launch.hpp \
  src/cli/lookup.cpp src/cli/lookup.hpp \
  src/cli/main.cpp \
  src/cli/output.cpp src/cli/output.hpp \
  src/cli/prometheus.cpp \
  src/cli/ranks.cpp src/cli/ranks.hpp \
  src/cli/report.cpp src/cli/report.hpp \
  src/cli/selftest.cpp \
  src/cli/topo.cpp \
  src/cli/traffic.cpp src/cli/traffic.hpp \
  src/cli/traffic_json.cpp \
  src/cli/traffic_text.cpp \
  src/cli/tune_explain.cpp \
  src/cli/tune_fit.cpp \
  src/cli/tune_sweep.cpp \
  src/cli/watch.cpp \
  src/cli/winner_map.cpp src/cli/winner_map.hpp
railyard_LDADD = src/liblearn.a src/libcore.a $(SODIUM_LIBS) -ldl

execplugin_PROGRAMS += railyard-probe.so
railyard_probe_so_SOURCES = \
  src/plugin/declining.cpp src/plugin/discovery.cpp src/plugin/nccl_settings.cpp src/plugin/tuning.cpp \
  src/probe/gauge.cpp src/probe/gauge.hpp \
  src/probe/host.cpp src/probe/host.hpp \
  src/probe/module.cpp \
  src/probe/probe.hpp \
  src/probe/rails.cpp src/probe/rails.hpp \
  src/probe/selftest.cpp src/probe/selftest.hpp \
  src/probe/station.cpp src/probe/station.hpp
railyard_probe_so_LDFLAGS = -shared
railyard_probe_so_LDADD = src/libofi.a src/libcore.a $(LIBFABRIC_LIBS) $(HWLOC_LIBS) -ldl
endif

check_PROGRAMS += tests/functional/talker
tests_functional_talker_SOURCES = tests/functional/talker.cpp tests/support/child.cpp
tests_functional_talker_LDADD = $(SUPPORT_LIBS)

TESTS += tests/functional/bench.sh tests/functional/monitor.sh
EXTRA_DIST += tests/functional/bench.sh tests/functional/monitor.sh
