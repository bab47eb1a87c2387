"""The API's side. Of lobes it knows only the model table, so that it can catch the library's mistakes."""
