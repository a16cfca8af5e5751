# RAILYARD_KNOWN_FLAGS(VARIABLE, flags)
#
# Sets VARIABLE to those of `flags` that the compiler accepts.
AC_DEFUN([RAILYARD_KNOWN_FLAGS], [
  railyard_cxxflags=$CXXFLAGS
  for railyard_flag in $2; do
    CXXFLAGS="$railyard_cxxflags -Werror $railyard_flag"
    AC_COMPILE_IFELSE([AC_LANG_PROGRAM()], [$1="$$1 $railyard_flag"])
  done
  CXXFLAGS=$railyard_cxxflags
  AC_SUBST([$1])
])
