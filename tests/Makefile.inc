# Drives any plugin. The benchmark uses it too.
noinst_LIBRARIES += tests/libsupport.a
tests_libsupport_a_SOURCES = \
  tests/support/net.cpp tests/support/net.hpp \
  tests/support/pattern.hpp \
  tests/support/scope.hpp \
  tests/support/timing.cpp tests/support/timing.hpp \
  tests/support/traffic.cpp tests/support/traffic.hpp
SUPPORT_LIBS = tests/libsupport.a src/libcore.a -ldl

if HAVE_GTEST
check_LIBRARIES += tests/libsim.a
tests_libsim_a_SOURCES = \
  tests/sim/flow.cpp tests/sim/flow.hpp \
  tests/sim/job.cpp tests/sim/job.hpp \
  tests/sim/network.cpp tests/sim/network.hpp \
  tests/sim/node.cpp tests/sim/node.hpp

check_PROGRAMS += tests/unit/unit_tests
TESTS += tests/unit/unit_tests
tests_unit_unit_tests_SOURCES = \
  tests/support/seeds.hpp \
  tests/support/test_main.cpp \
  tests/unit/job_test.cpp
tests_unit_unit_tests_LDADD = tests/libsim.a src/libcore.a $(GTEST_LIBS)
endif

if HAVE_MPI
if HAVE_CLI11
noinst_LIBRARIES += tests/librank.a
tests_librank_a_SOURCES = tests/support/rank.cpp tests/support/rank.hpp
tests_librank_a_CPPFLAGS = $(AM_CPPFLAGS) $(MPI_CPPFLAGS)
MPI_TEST_LIBS = tests/librank.a $(SUPPORT_LIBS) $(MPI_LIBS)

noinst_PROGRAMS += tests/functional/nccl_connection tests/functional/nccl_message_transfer tests/functional/ring
tests_functional_nccl_connection_SOURCES = tests/functional/nccl_connection.cpp
tests_functional_nccl_connection_LDADD = $(MPI_TEST_LIBS)
tests_functional_nccl_message_transfer_SOURCES = tests/functional/nccl_message_transfer.cpp
tests_functional_nccl_message_transfer_LDADD = $(MPI_TEST_LIBS)
tests_functional_ring_SOURCES = tests/functional/ring.cpp
tests_functional_ring_LDADD = $(MPI_TEST_LIBS)

check_PROGRAMS += tests/functional/faulty_plugin.so
tests_functional_faulty_plugin_so_SOURCES = tests/functional/faulty_plugin.cpp
tests_functional_faulty_plugin_so_LDFLAGS = -shared
tests_functional_faulty_plugin_so_LDADD = -ldl
endif
endif
