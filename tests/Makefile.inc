# Drives any plugin. The benchmark uses it too.
noinst_LIBRARIES += tests/libsupport.a
tests_libsupport_a_SOURCES = tests/support/pattern.cpp tests/support/pattern.hpp
SUPPORT_FILES = \
  tests/support/child.cpp tests/support/child.hpp \
  tests/support/gpu.cpp tests/support/gpu.hpp \
  tests/support/net.cpp tests/support/net.hpp \
  tests/support/rma.cpp tests/support/rma.hpp \
  tests/support/rma_rank.cpp tests/support/rma_rank.hpp \
  tests/support/scale.cpp tests/support/scale.hpp \
  tests/support/scope.hpp \
  tests/support/timing.cpp tests/support/timing.hpp \
  tests/support/traffic.cpp tests/support/traffic.hpp \
  tests/support/tuner.cpp tests/support/tuner.hpp
if FAST_BUILD
nodist_tests_libsupport_a_SOURCES = tests/support/unity.cpp
tests/support/unity.cpp: FILES = $(SUPPORT_FILES)
else
tests_libsupport_a_SOURCES += $(SUPPORT_FILES)
endif
SUPPORT_LIBS = tests/libsupport.a src/libcore.la -ldl

if HAVE_GTEST
check_LIBRARIES += tests/libcheck.a
tests_libcheck_a_SOURCES = tests/support/seeds.hpp \
  tests/support/test_main.cpp
SIM_FILES = \
  tests/sim/detail.hpp \
  tests/sim/fabric.cpp \
  tests/sim/faults.cpp tests/sim/faults.hpp \
  tests/sim/flow.cpp tests/sim/flow.hpp \
  tests/sim/job.cpp tests/sim/job.hpp \
  tests/sim/network.cpp tests/sim/network.hpp \
  tests/sim/node.cpp tests/sim/node.hpp \
  tests/sim/pair.cpp tests/sim/pair.hpp \
  tests/sim/rma_job.cpp tests/sim/rma_job.hpp \
  tests/sim/search.hpp

check_PROGRAMS += tests/unit/unit_tests
tests_unit_unit_tests_SOURCES = tools/softefa/device/model.cpp
UNIT_TEST_FILES = \
  tests/unit/choices_test.cpp \
  tests/unit/counters_test.cpp \
  tests/unit/data.hpp \
  tests/unit/defect_test.cpp \
  tests/unit/failover_test.cpp \
  tests/unit/handshake_test.cpp \
  tests/unit/isolation_test.cpp \
  tests/unit/job_test.cpp \
  tests/unit/learn_test.cpp \
  tests/unit/log_test.cpp \
  tests/unit/message_test.cpp \
  tests/unit/packet_test.cpp \
  tests/unit/platform_test.cpp \
  tests/unit/profile_test.cpp \
  tests/unit/rma_test.cpp \
  tests/unit/settings_test.cpp \
  tests/unit/stripe_test.cpp \
  tests/unit/topology_test.cpp \
  tests/unit/tuner_test.cpp \
  tests/unit/why_test.cpp \
  tests/unit/wire_test.cpp
# The simulator is linked first, so that its optimised copies of inline functions are the ones kept.
if FAST_BUILD
nodist_tests_unit_unit_tests_SOURCES = tests/sim/unity.cpp tests/unit/unity.cpp
tests/sim/unity.cpp: FILES = $(SIM_FILES)
tests/unit/unity.cpp: FILES = $(UNIT_TEST_FILES)
else
tests_unit_unit_tests_SOURCES += $(SIM_FILES) $(UNIT_TEST_FILES)
endif
tests_unit_unit_tests_LDADD = tests/libcheck.a tools/railyard/libfit.a tools/railyard/libjudge.a $(SUPPORT_LIBS) $(HWLOC_LIBS) $(GTEST_LIBS)

check_PROGRAMS += tests/functional/plugin_tests
PLUGIN_TEST_FILES = \
  tests/functional/plugin/abort_test.cpp \
  tests/functional/plugin/copy_threads_test.cpp \
  tests/functional/plugin/efa_test.cpp \
  tests/functional/plugin/failover_test.cpp \
  tests/functional/plugin/fixture.hpp \
  tests/functional/plugin/fork_test.cpp \
  tests/functional/plugin/gpu_test.cpp \
  tests/functional/plugin/late_write_test.cpp \
  tests/functional/plugin/lifecycle_test.cpp \
  tests/functional/plugin/misuse_test.cpp \
  tests/functional/plugin/nccl_settings_test.cpp \
  tests/functional/plugin/nic_fault_test.cpp \
  tests/functional/plugin/peer_test.cpp \
  tests/functional/plugin/resource_test.cpp \
  tests/functional/plugin/restart_test.cpp \
  tests/functional/plugin/rma_test.cpp \
  tests/functional/plugin/scale_test.cpp \
  tests/functional/plugin/stream.hpp \
  tests/functional/plugin/tuner_test.cpp
tests_functional_plugin_tests_SOURCES = \
  tools/softefa/client.cpp \
  tests/support/fabric_spy.cpp tests/support/fabric_spy.hpp \
  tests/support/usage.cpp tests/support/usage.hpp
if FAST_BUILD
nodist_tests_functional_plugin_tests_SOURCES = tests/functional/plugin/unity.cpp
tests/functional/plugin/unity.cpp: FILES = $(PLUGIN_TEST_FILES)
else
tests_functional_plugin_tests_SOURCES += $(PLUGIN_TEST_FILES)
endif
tests_functional_plugin_tests_LDFLAGS = -rdynamic
tests_functional_plugin_tests_LDADD = tests/libcheck.a $(SUPPORT_LIBS) $(GTEST_LIBS)
endif

# Libtool makes a shared library only if it is given a folder to install it in.
check_LTLIBRARIES += tests/functional/fake_profiler.la
tests_functional_fake_profiler_la_SOURCES = tests/functional/fake_profiler.cpp
tests_functional_fake_profiler_la_LDFLAGS = -module $(MODULE_FLAGS) -rpath $(libdir)

# Each says so, and counts as skipped, if what it needs was not built.
SHELL_TESTS = tests/functional/efa.sh tests/functional/failover.sh tests/functional/plugin.sh tests/functional/mpi.sh \
  tests/functional/install.sh tests/functional/instructions.sh tests/functional/nvtx.sh tests/functional/tools.sh tests/functional/tune.sh \
  tests/functional/nccl_settings.sh tests/functional/startup.sh tests/fuzz/run.sh tests/model/run.sh \
  tests/support/runners.sh tests/unit/run.sh tests/functional/threads.sh tests/functional/scale.sh tests/functional/rma.sh
TESTS += $(SHELL_TESTS)
EXTRA_DIST += $(SHELL_TESTS) tests/functional/fake_all_reduce_perf tests/support/lsan.supp tests/support/setup.sh tests/support/tap.sh
CLEANFILES += tests/functional/selftest.json
check_PROGRAMS += tests/functional/decisions
tests_functional_decisions_SOURCES = tests/functional/decisions.cpp
tests_functional_decisions_LDADD = src/libcore.la
TESTS += tests/functional/choices.sh
EXTRA_DIST += tests/functional/choices.sh tests/unit/data
FUZZ_TARGETS = tests/fuzz/handle_fuzz.cpp tests/fuzz/packet_fuzz.cpp
EXTRA_DIST += $(FUZZ_TARGETS) tests/model/credits.pml tests/model/recovery.pml tests/model/signals.pml
LOG_DRIVER = env AM_TAP_AWK='$(AWK)' $(SHELL) $(top_srcdir)/build-aux/tap-driver.sh
AM_TESTS_ENVIRONMENT = export MPIRUN='$(MPIRUN)' MAKE='$(MAKE)' SANITIZERS='$(SANITIZERS)';

if HAVE_MPI
if HAVE_CLI11
noinst_LIBRARIES += tests/librank.a
tests_librank_a_SOURCES = tests/support/rank.cpp tests/support/rank.hpp
tests/support/rank.o: private AM_CPPFLAGS += $(MPI_CPPFLAGS)
MPI_TEST_LIBS = tests/librank.a $(SUPPORT_LIBS) $(MPI_LIBS)

noinst_PROGRAMS += tests/functional/nccl_connection tests/functional/nccl_message_transfer tests/functional/ring \
  tests/functional/rma
tests_functional_nccl_connection_SOURCES = tests/functional/nccl_connection.cpp
tests_functional_nccl_connection_LDADD = $(MPI_TEST_LIBS)
tests_functional_nccl_message_transfer_SOURCES = tests/functional/nccl_message_transfer.cpp
tests_functional_nccl_message_transfer_LDADD = $(MPI_TEST_LIBS)
tests_functional_ring_SOURCES = tests/functional/ring.cpp
tests_functional_ring_LDADD = $(MPI_TEST_LIBS)
tests_functional_rma_SOURCES = tests/functional/rma.cpp
tests/functional/rma.o: private AM_CPPFLAGS += $(MPI_CPPFLAGS)
tests_functional_rma_LDADD = $(MPI_TEST_LIBS)

check_LTLIBRARIES += tests/functional/faulty_plugin.la
tests_functional_faulty_plugin_la_SOURCES = tests/functional/faulty_plugin.cpp
tests_functional_faulty_plugin_la_LDFLAGS = -module $(MODULE_FLAGS) -rpath $(libdir)
tests_functional_faulty_plugin_la_LIBADD = -ldl
endif
endif
