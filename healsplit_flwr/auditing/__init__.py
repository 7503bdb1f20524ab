"""Finding a site's wrong files, and showing them to it.

The name `audit` belongs to the public function, which a package of that name would hide.
"""
