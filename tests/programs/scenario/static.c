// Linked statically, so that no preload reaches it.
#include <stdio.h>

int main(void) { return puts("static") < 0; }
