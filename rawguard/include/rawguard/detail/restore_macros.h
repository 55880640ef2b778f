// Gives the program back the macros that hide_macros.h set aside.

#define RAWGUARD_POP(name) RAWGUARD_PRAGMA(pop_macro(#name))
RAWGUARD_EACH_NAME(RAWGUARD_POP)
#undef RAWGUARD_POP
#undef RAWGUARD_PRAGMA
#undef RAWGUARD_EACH_NAME
