/* Python. Its own program is position-independent, and crashes when glibc 2.17's loader is run on it as a command. */
int Py_BytesMain(int count, char **arguments);

int main(int count, char **arguments) { return Py_BytesMain(count, arguments); }
